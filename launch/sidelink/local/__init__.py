"""Running a job on this machine: a supervisor, and the server, edge and client processes that it forks."""
