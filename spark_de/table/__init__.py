"""What users call. Thin: each method resolves its arguments and hands over to a statement."""
