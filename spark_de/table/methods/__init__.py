"""The public methods of `Table`, a module for each subject. Each hands over to the layer that does the work.

The heavier layers are imported where they are used, so that opening a table stays quick.
"""
