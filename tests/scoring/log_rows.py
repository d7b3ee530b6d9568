"""Lines of a CSV log, for the model of the `square` fixture."""

HEADER = "id,c1,c2\n"


def make_anomalies(*row_ids):
    return "".join(f"{row_id},9,0\n" for row_id in row_ids)


def make_normal_rows(row_count):
    return "ok,0,0\n" * row_count
