"""The programs behind ``numlift demo``, written as a user would write them."""
