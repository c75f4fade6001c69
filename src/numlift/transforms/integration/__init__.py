"""How the overloads of ``scipy.integrate`` capture the user's functions, and emit the solvers."""
