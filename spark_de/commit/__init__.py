"""Turn staged files into a snapshot: conflict rules, rebase, row ids and the one retry loop."""
