"""Which files hold which rows and columns. Pure: nothing here does I/O."""
