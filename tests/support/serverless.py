"""Makes a Spark Connect client refuse what Databricks documents that its serverless compute refuses."""

import sys

#: The settings that it lets a program read and set.
_ALLOWED = (
    *("spark.sql.ansi.enabled", "spark.sql.session.timeZone", "spark.sql.shuffle.partitions"),
    *("spark.sql.legacy.timeParserPolicy", "spark.sql.files.maxPartitionBytes"),
)
_OF_FRAMES = (
    *("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"),
    *("createGlobalTempView", "createOrReplaceGlobalTempView"),
)
_OF_CATALOGS = ("cacheTable", "uncacheTable", "clearCache", "isCached")


def refuse_settings_and_caching():
    """Settings are refused only to spark-de, since PySpark itself and the tests' set-up use others."""
    from pyspark.errors.exceptions.connect import AnalysisException
    from pyspark.sql.connect.catalog import Catalog
    from pyspark.sql.connect.conf import RuntimeConf
    from pyspark.sql.connect.dataframe import DataFrame

    def refuse(*_, **__):
        raise AnalysisException(
            "[NOT_SUPPORTED_WITH_SERVERLESS] Caching is not supported on serverless compute."
        )

    def guarded(method):
        def call(conf, key=None, *rest, **keywords):
            if key not in _ALLOWED and sys._getframe(1).f_globals["__name__"].startswith("spark_de"):
                raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {key} is not available.")
            return method(conf) if key is None else method(conf, key, *rest, **keywords)

        return call

    for kind, names in ((DataFrame, _OF_FRAMES), (Catalog, _OF_CATALOGS)):
        for name in names:
            setattr(kind, name, refuse)
    for name in ("get", "set", "unset", "isModifiable"):
        setattr(RuntimeConf, name, guarded(getattr(RuntimeConf, name)))
    RuntimeConf.getAll = property(guarded(RuntimeConf.getAll.fget))
