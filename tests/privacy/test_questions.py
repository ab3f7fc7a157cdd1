from robfed_client.privacy.questions import reading_term
from robfed_common.data.settings import TableSettings


def test_a_new_key_changes_a_question_only_where_it_is_used():
    class Later(TableSettings):
        novelty: int = 0

    today = reading_term(TableSettings(label="ill"), withholds=True)
    assert reading_term(Later(label="ill"), withholds=True) == today
    assert reading_term(Later(label="ill", novelty=1), withholds=True) != today
