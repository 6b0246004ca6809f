"""Models, client algorithms and codecs. Nothing here knows of clocks or Flower."""
