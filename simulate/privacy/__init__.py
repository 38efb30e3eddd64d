"""Differential privacy for whole clients: what is asked for, and the ε that it gives."""
