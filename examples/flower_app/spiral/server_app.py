"""FedAvg, with the global model scored on the server after each round."""

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from spiral import task

app = ServerApp()

TEST_SAMPLES = 2000


def evaluate(round_: int, arrays: ArrayRecord) -> MetricRecord:
    loss, accuracy = task.score(arrays.to_numpy_ndarrays(), *task.spirals(TEST_SAMPLES, seed=1))
    return MetricRecord({"loss": loss, "accuracy": accuracy})


@app.main()
def main(grid: Grid, context: Context) -> None:
    arrays = ArrayRecord(task.initial_weights(context.run_config["hidden"]))
    FedAvg(fraction_evaluate=0.0).start(grid, arrays, context.run_config["num-server-rounds"], evaluate_fn=evaluate)
