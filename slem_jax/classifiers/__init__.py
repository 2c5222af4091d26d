"""scikit-learn classifiers as parts of our methods. They run on the host."""
