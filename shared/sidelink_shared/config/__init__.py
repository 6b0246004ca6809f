"""What describes a run: the scenario, its fleet and the job."""
