#pragma once

// Prepares a job's training and holdout rows from the site's dataset, and answers its survey. The
// owner's min_rows is checked here, since only the holdout tells how many rows each side has.

#include "actors/messages/packet.hpp"
#include "actors/messages/training.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft::actors {

/// Computes the statistics that a survey asks for. Leaves out ids, and every category or statistic
/// that is based on too few rows.
Surveyed summarize(const Survey& request, const Attachments& attachments);

/// Whether the job evaluates on a test split that the owner publishes.
bool has_test_split(const Attachments& attachments);

/// Splits the dataset into the job's training and holdout rows. A job that only evaluates gets no
/// rows to train on. Throws if the rows to train on, or
/// those that are held out, are too few, or if the data does not fit the preparation.
data::Split rows_of(const Install& request, const Attachments& attachments);

}  // namespace weft::actors
