#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace weft::test {

/// How often each kind of event has happened.
using Coverage = std::map<std::string, std::size_t>;

/// Runs the random program of one seed on simulated nodes, with faults, and beside it at home.
/// Returns the first thing that is wrong, or nothing.
std::string run_trial(std::uint64_t seed, Coverage& coverage);

/// Leaves out as much of a failing seed's program as it can. Returns what is wrong with the rest,
/// and its listing.
std::string shrink_trial(std::uint64_t seed);

}  // namespace weft::test
