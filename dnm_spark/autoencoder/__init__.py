"""The autoencoder: its stored form, its Keras form and its training loop. No Spark here."""
