"""Running a user's own ClientApp on a device."""
