"""Go on from a checkpoint, and then fine-tune on a wider range with few new solves."""

import multiop

data = multiop.generate("conservation", samples=512)
job = {"model": "pod-mno", "steps": 200, "checkpoint": "model.checkpoint", "checkpoint_every": 150}
surrogate = multiop.fit(data, **job)

# As if the first run had been killed after step 150: this one takes only the last 50.
resumed = multiop.fit(data, resume=True, **job)
assert resumed.predict(data[:5]).equals(surrogate.predict(data[:5]))

wider = multiop.generate("conservation", split="ood", samples=140, per_operator=1)
tuned, fresh = multiop.fit(wider[:40], init=surrogate, steps=50), multiop.fit(wider[:40], model="pod-mno", steps=50)
errors = [model.evaluate(wider[40:])["relative_l2"] for model in (tuned, fresh)]
print("From 40 new solves: {:.1%} after fine-tuning, and {:.1%} from scratch.".format(*errors))
assert errors[0] < errors[1]
