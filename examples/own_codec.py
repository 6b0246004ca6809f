"""A codec: one bit a weight, with error feedback (EF-SignSGD, Karimireddy et al. 2019).

sidelink run phones --set compression.method=own_codec:Signs
"""

import numpy as np

import sidelink


class Signs(sidelink.Codec):
    def encode(self, update, state, rng):  # on the device
        wanted = update + state.get("error", 0)
        data = np.abs(wanted).mean().tobytes() + np.packbits(wanted > 0).tobytes()
        state["error"] = wanted - self.decode(data, len(update))
        return data

    def decode(self, data, size):  # on the server
        scale = np.frombuffer(data, np.float32, 1)
        return np.where(np.unpackbits(np.frombuffer(data, np.uint8, offset=4), count=size), scale, -scale)
