"""From a checked corpus to batches: the feature cache, factor values and augmentation."""
