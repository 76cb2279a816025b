"""Export a surrogate, and run it with nothing but ONNX Runtime and NumPy."""

import numpy as np
import onnxruntime

import multiop

surrogate = multiop.fit(multiop.generate("conservation", samples=128), model="local-mno", steps=50)
surrogate.export("model.onnx")

test = multiop.generate("conservation", split="test", samples=3).dataset
session = onnxruntime.InferenceSession("model.onnx")
(solution,) = session.run(["solution"], {"u0": test.u0.values, "alpha": test.alpha.values})

difference = np.linalg.norm(solution - surrogate.predict(test).solution.values) / np.linalg.norm(solution)
print(f"ONNX Runtime gives {solution.shape}, within {difference:.0e} of `predict`.")
assert difference < 1e-5
