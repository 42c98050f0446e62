"""Planted problems with 1 to 200 columns, unequal cluster sizes and combined traits: `benchmarks.quality --extended`.

To reproduce a failure, `evaluation.fit_model(generator.make_problem(call, seed))` returns the fitted model.
"""
