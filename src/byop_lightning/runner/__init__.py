"""One job in order: its folder, ranks, stages and resume. Also summaries of jobs, and W&B."""
