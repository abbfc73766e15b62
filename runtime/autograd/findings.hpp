#pragma once

// Groups the missing parameters of a report by what is wrong, and puts that in words.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include <weft/report.hpp>

namespace weft::detail {

/// The parameters that do not learn for one cause, at one line.
struct Finding {
  std::vector<const MissingGradient*> parameters;  ///< Never empty. The first has the op.
  Source location;  ///< Its module is the innermost that holds all of the line's calls.
  /// Where every line of a model has the same fault, one finding stands for them all.
  std::size_t other_lines = 0;

  const MissingGradient& first() const { return *parameters.front(); }
};

/// Cuts come first. The findings point into `missing`.
std::vector<Finding> findings_of(std::span<const MissingGradient> missing,
                                 const ReportOptions& options);

/// Whether its op ends a path, and is not merely the first op that took the parameter.
bool ends_at_cut(const MissingGradient& missing);
bool is_under_no_grad(const MissingGradient& missing);
/// Whether the pass reached the parameter, which does not learn all the same.
bool has_gradient(const MissingGradient& missing);

/// A finding in words. None of them is printable yet.
struct Wording {
  std::string fault;  ///< Without a full stop, since the list of parameters follows.
  std::string advice;
};

Wording wording_of(const Finding& finding);

/// "w (home)", or "12 in blocks.0, 12 in blocks.1 (home) of Gpt@main.cpp:40". The pieces are to be
/// joined with spaces, or with line breaks.
std::vector<std::string> list_parameters(std::span<const MissingGradient* const> parameters,
                                         const ReportOptions& options);

/// "1 node" or "3 nodes".
std::string count_of(std::size_t count, std::string_view noun);

/// The first line of a report.
std::string totals_of(const BackwardReport& report);

}  // namespace weft::detail
