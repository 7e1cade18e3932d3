"""The finished work of a backfill, which a later run resumes."""
