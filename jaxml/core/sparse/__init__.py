"""Tables that store only some of their cells.

- ``table``: the pytree, and the few operations that models need of it.
- ``pieces``: its layout, and the one product that everything is made of.
- ``reading``, ``layout``: from SciPy's formats to CSR, and from that to pieces, on the host.
"""
