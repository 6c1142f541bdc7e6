"""Infrastructure that knows nothing about a specific estimator or file format."""
