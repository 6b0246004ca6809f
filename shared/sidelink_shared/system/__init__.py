"""The model of time and energy: the channel, the changing world, the timeline and the clock."""
