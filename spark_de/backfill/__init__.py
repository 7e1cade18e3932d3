"""Fill columns with a user's function: the job, its plan, its tasks and its commits."""
