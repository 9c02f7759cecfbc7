"""Stored layers rebuilt from Keras's own."""

import math

import keras


def plain_keras(layers):
    first = layers[0]
    width = first.kernel.shape[-2] * math.prod(first.grid or ())
    model = keras.Sequential([keras.Input((width,))])
    for kernel, bias, activation, grid, upsample, pool in layers:
        if grid is None:
            model.add(core := keras.layers.Dense(len(bias), activation))
        else:
            model.add(keras.layers.Reshape((*grid, kernel.shape[2])))
            if max(upsample) > 1:
                model.add(keras.layers.UpSampling2D(upsample))
            window = kernel.shape[:2]
            core = keras.layers.Conv2D(len(bias), window, padding="same", activation=activation)
            model.add(core)
            if max(pool) > 1:
                model.add(keras.layers.MaxPool2D(pool))
            model.add(keras.layers.Flatten())
        core.set_weights([kernel, bias])
    return model
