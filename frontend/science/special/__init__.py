"""The functions of `ag.special`. Those with algorithms of their own emit the op of that name."""
