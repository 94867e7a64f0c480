"""Files in and out: BIDS folders, manifests, images, tables and results."""
