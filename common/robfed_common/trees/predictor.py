"""What a forest reads of a table, and how it predicts."""

import numpy as np

from robfed_common.arrays import Arrays, Features, Matrix
from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.data.persons import persons_of
from robfed_common.data.records import MISSING, Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.protocol.limits import MAX_MODEL_SIZE
from robfed_common.tasks.predictor import Predictor
from robfed_common.trees.bins import GRID_POINTS
from robfed_common.trees.forest import NO_SPLIT, TREE_ARRAYS, Scores, TreeColumns, tree_count
from robfed_common.trees.losses import loss_of

MAX_COLUMNS = 2000
MAX_ROUNDS = 5000


class TreePredictor(Predictor):
    """Predicts with a forest, from one feature for each column.

    Numbers stay as the file has them, but in float32, since XGBoost compares them so too.
    """

    def __init__(self, schema: Schema, depth: int) -> None:
        super().__init__(schema, np.float32)
        self.depth, self.loss = depth, loss_of(schema)
        self.width = len(schema.columns) or schema.matrix_width
        if self.width > MAX_COLUMNS:
            raise InputError(
                f"Trees take at most {MAX_COLUMNS:,} columns, and there are {self.width:,}. "
                'Leave columns out with data.ignore, or set task.model = "linear".'
            )
        self.is_category, self.categories = np.zeros(self.width, bool), np.zeros(self.width, int)
        for place, column in enumerate(schema.columns):
            if column.kind == "category":
                self.is_category[place], self.categories[place] = True, column.width
        self.kinds = tuple(self.categories.tolist()), tuple(self.is_category.tolist())
        self._round_size: int = self.loss.outputs * len(TREE_ARRAYS) * 2**depth
        self.most_rounds = min(MAX_ROUNDS, MAX_MODEL_SIZE // self._round_size)
        # A run scores the same rows after every round, and only the last round's trees are new.
        self._last: tuple[Features, Scores] | None = None

    @property
    def size(self) -> int:
        return (self.most_rounds + 1) * self._round_size + self.width * GRID_POINTS

    def encode(self, records: Records) -> Rows:
        labels = self.schema.outcome.encode(records)
        return Rows(self.encode_features(records), labels, persons=persons_of(records))

    def encode_features(self, records: Records) -> Features:
        if self.schema.columns:
            columns = self.schema.cells(records)
        else:
            matrix = self.schema.encode_features(records, float)
            columns = list((matrix if isinstance(matrix, np.ndarray) else matrix.toarray()).T)
        cells = np.empty((self.width, len(records)), np.float32)
        for place, column in enumerate(columns):
            if self.is_category[place]:
                column = np.where(column == MISSING, np.nan, column)
            cells[place] = column.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        return cells.T

    def table(self, features: Features) -> TreeColumns:
        return TreeColumns(np.ascontiguousarray(features.T, np.float32), self.is_category)

    def predict(self, model: Arrays, features: Features) -> Matrix:
        last = self._last
        if last and last[0] is features and last[1].leads_to(model):
            scores = last[1]
        else:
            scores = Scores.at_start(self.table(features), model)
        while tree_count(scores.model) < tree_count(model):
            scores = scores.advanced(model)
        self._last = features, scores
        return self.loss.predictions(scores.values)

    def misfit(self, model: Arrays) -> str | None:
        outputs, trees = self.loss.outputs, np.shape(model.get("leaves", ()))[:1]
        shapes = dict.fromkeys(TREE_ARRAYS, (*trees, 2**self.depth - 1))
        shapes |= dict.fromkeys(("leaves", "shares"), (*trees, 2**self.depth))
        for name, dtype in (TREE_ARRAYS | {"base": np.float32}).items():
            array = model.get(name)
            if array is None or (array.shape, array.dtype) != (shapes.get(name, (outputs,)), dtype):
                return f"has no `{name}` of trees of depth {self.depth}"
        if not trees or trees[0] % outputs:
            return f"lacks some of a round's {outputs} trees"
        if ((model["columns"] < NO_SPLIT) | (model["columns"] >= self.width)).any():
            return "splits on a column that the table lacks"
        return None
