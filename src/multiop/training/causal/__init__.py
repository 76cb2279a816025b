"""`fit` for histories: closed forms and latent networks, compared by the error of whole rollouts."""
