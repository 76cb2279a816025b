"""Go on from a checkpoint, and then fine-tune on a wider range with few new solves."""

import multiop

data = multiop.generate("conservation", samples=512)
job = {"model": "pod-mno", "steps": 200, "checkpoint": "model.checkpoint", "checkpoint_every": 150}
surrogate = multiop.fit(data, **job)

# As if the first run had been killed after step 150: this one takes only the last 50.
resumed = multiop.fit(data, resume=True, **job)
assert resumed.predict(data[:5]).equals(surrogate.predict(data[:5]))

wider = multiop.generate("conservation", split="ood", samples=140, per_operator=1)
tuned = multiop.fit(wider[:40], init=surrogate, steps=50)
fresh = multiop.fit(wider[:40], model="pod-mno", steps=50)
tuned_error = tuned.evaluate(wider[40:])["relative_l2"]
fresh_error = fresh.evaluate(wider[40:])["relative_l2"]
print(f"From 40 new solves: {tuned_error:.1%} after fine-tuning, and {fresh_error:.1%} from scratch.")
assert tuned_error < fresh_error
