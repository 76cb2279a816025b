"""Intervals, a warning for parameters that the model has not seen, and a report."""

import multiop

surrogate = multiop.fit(multiop.generate("conservation", samples=1024), model="pod-mno", steps=300)
test = multiop.generate("conservation", split="test", samples=200, per_operator=1)

intervals = surrogate.predict(test, interval=0.9)
true = test.dataset.solution
covered = float(((intervals.solution_lower <= true) & (true <= intervals.solution_upper)).mean())
print(f"The 90% intervals hold {covered:.0%} of the true values.")
assert 0.85 < covered < 0.97

# This warns: in training, the first entry of α lay between 0.9 and 1.1.
faster = surrogate.predict({"u0": test.dataset.u0[0], "alpha": [1.5, 1, 1, 0.1]}, interval=0.9)
assert faster.unfamiliar.all()

multiop.report(surrogate, test, "report.html")
