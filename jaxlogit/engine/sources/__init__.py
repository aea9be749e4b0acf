"""Where rows live: an array, a sparse matrix, a spill file, devices, or other machines."""
