"""scikit-learn's interface: parameters, validation and fitted attributes."""
