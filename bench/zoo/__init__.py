"""Recipes for the real models that the benchmarks and the agreement tests run."""
