"""Benchmarks of fastkmeans against its peers. `python -m bench --help` lists the options."""
