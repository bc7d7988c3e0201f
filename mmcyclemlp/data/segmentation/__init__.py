"""Label maps: from pairs of images and masks, or from the polygons of any detection format."""
