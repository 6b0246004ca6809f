"""Running a user's own ServerApp on the emulated fleet, and recording what it does as rounds."""
