"""Ops of many kinds, each with honest and faulty kernels. benchmarks/any_op.py tabulates them all."""

from tests.zoo import elementwise, products, reductions, selections

SPECIES = {each.name: each for part in (elementwise, reductions, products, selections) for each in part.SPECIES}
