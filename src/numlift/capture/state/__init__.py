"""External state: the Python objects that outlive a call, reached from globals or arguments.

A read becomes a guard or a hidden input (``recording``). A write is undone after capture
(``journal``) and made again after each run (``outcome``). An impure call is repeated (``effects``).
"""
