"""How `auto` chooses a model within the budget.

`auto.py` holds the whole policy, and is the place to start. It takes these steps:

1. `request.py` checks what the caller asked for: `auto`, a named model, a preset or a network to train further.
2. `baselines.py` solves the models that have a closed form. If one is exact, it is the answer.
3. `candidates.py` holds the networks that suit the data, which `train_config.py` gives a learning rate and batch size.
4. `race.py` gives each turn of training to the network that could end best, as `forecast.py` judges from its curve.
   On few samples, `play_off.py` settles a close result on further folds.
5. `final_training.py` gives the rest of the budget to the winner.
6. `averaging.py` trains several like the winner where samples are short, and averages them.
7. `verdict.py` weighs the result against the best closed form.
"""
