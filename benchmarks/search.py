"""Vector search on real embeddings: sentences from Python libraries' documentation, by all-MiniLM-L6-v2."""

from __future__ import annotations

import importlib.util
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.launch import ask_peers
from benchmarks.measure import Recorder
from run import cache_directory

MODEL = "Xenova/all-MiniLM-L6-v2"
TEXTS = 20_000
QUERIES = 200


def sentences() -> list[str]:
    found = set()
    for package in ("numpy", "pandas", "pyspark", "scipy", "skimage"):
        for file in Path(importlib.util.find_spec(package).origin).parent.rglob("*.py"):
            found.update(
                re.findall(r"\b[A-Z][a-z]+(?: [a-z,-]+){5,20}\.", " ".join(file.read_text("utf-8").split()))
            )
    return np.random.default_rng(0).permutation(sorted(found))[: TEXTS + QUERIES].tolist()


def embeddings() -> np.ndarray:
    cached = cache_directory() / "benchmarks" / "embeddings.npy"
    if not cached.exists():
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        texts = sentences()
        parts = []
        tokenizer = (
            tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        )  # since tokenizers 1.0
        for start in range(0, len(texts), 64):
            encoded = tokenizer.encode_batch(texts[start : start + 64])
            ids = np.array([e.ids for e in encoded])
            mask = np.array([e.attention_mask for e in encoded])
            ids, mask = (each[:, : mask.sum(1).max()] for each in (ids, mask))  # it pads to 128
            tokens = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            parts.append((tokens * mask[..., None]).sum(1))
        vectors = np.concatenate(parts).astype(np.float32)
        np.save(cached, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    return np.load(cached)


def main(out: str, scratch: Path) -> None:
    queries, vectors = np.split(embeddings(), [QUERIES])
    np.save(scratch / "queries.npy", queries)
    np.save(scratch / "truth.npy", np.argsort(-queries @ vectors.T)[:, :10])
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    rows = pa.table({"id": np.arange(len(vectors)), "embedding": column})
    pq.write_table(rows, scratch / "vectors.parquet")
    Recorder(out, "spark-de", "embeddings").note("vectors", value=len(vectors))
    ask_peers(out, "embeddings", {"spark-de": ("our_search", scratch), "Lance": ("lance_search", scratch)})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
