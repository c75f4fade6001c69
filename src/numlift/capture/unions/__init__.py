"""Numbers whose class depends on a traced value, as tagged unions.

``max(x, 0)`` is a Python ``int`` or ``x``, and later arithmetic differs between the two. A
``UnionTracer`` keeps both as *members*, with flags that say which is chosen. ``joining`` makes
unions, ``masking`` applies a pure function to each member, and ``callees.union_calls`` applies
operators and NumPy's functions, once for all the members that NumPy would convert alike.
"""
