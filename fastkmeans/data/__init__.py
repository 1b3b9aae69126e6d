"""Where rows live. Each kind of data offers the interface of `base`."""
