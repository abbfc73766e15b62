#pragma once

// How the values in a mask become the labels of classes.

#include <cstdint>
#include <map>
#include <vector>

#include "runtime/data/summary.hpp"
#include "runtime/data/volume.hpp"

namespace weft::data {

/// Maps each different value of a mask to what the recipe renames it to. Leaves out the values that
/// mean "unlabelled". Throws unless the values are whole numbers within the limit.
std::map<std::int64_t, std::int64_t> values_in(const Volume& mask, const Recipe& recipe);

/// Each class's value in a mask, by the class's number. Throws if the preparation has none.
std::vector<std::int64_t> class_values(const Fitted& fitted);

/// Maps each different value of a mask, other than "unlabelled", to its class's number. Throws for
/// a value that is none of `classes`, which are the classes' values.
std::map<std::int64_t, std::int64_t> labels_in(const Volume& mask, const Recipe& recipe,
                                               const std::vector<std::int64_t>& classes);

/// Throws unless the recipe's classes and renames are values that a mask can have.
void check_mask_values(const Recipe& recipe);

}  // namespace weft::data
