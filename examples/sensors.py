"""Trains a model that corrects the readings of three sensors, and saves it for `sensors.c` to call.

    python examples/sensors.py
    agog build sensors.safetensors -o libsensors.so
    cc examples/sensors.c -I. -L. -lsensors -Wl,-rpath,. -o sensors
    ./sensors

The C program prints the same numbers as this one, with no Python.
"""

import agog as ag

SENSORS = 3


class Correction(ag.nn.Module):
    """A small network that all the sensors share, and an offset for each."""

    def __init__(self):
        self.offsets = ag.Variable(ag.zeros(SENSORS))
        self.curve = ag.nn.Sequential(ag.nn.Linear(1, 16), ag.tanh, ag.nn.Linear(16, 1))

    def forward(self, sensor, readings):
        return self.curve((readings + self.offsets[sensor])[:, None])[:, 0]


def main():
    ag.random.seed(0)
    model = Correction()
    optimizer = ag.optim.Adam(model.parameters(), lr=0.02)

    @ag.function
    def step():
        sensor, truth = ag.arange(96) % SENSORS, ag.random.uniform((96,)) * 2 - 1
        readings = ag.sin(truth) + 0.1 * sensor.astype(ag.float32)  # Each is bent, and has its own bias.
        with ag.GradientTape() as tape:
            loss = ag.mean((model(sensor, readings) - truth) ** 2)
        optimizer.step(tape.gradient(loss, model.parameters()))
        return loss

    for _ in range(1000):
        loss = step()
    print(f"mean squared error: {loss.item():.5f}")

    @ag.function(input_signature=[ag.TensorSpec([], ag.int32), ag.TensorSpec([4])])
    def correct(sensor, readings):
        return model(sensor, readings)

    ag.save_function("sensors.safetensors", correct)
    for sensor in range(SENSORS):
        print(f"sensor {sensor}:", *(f"{x:.9g}" for x in correct(sensor, [-0.5, 0, 0.25, 0.75]).tolist()))


if __name__ == "__main__":
    main()
