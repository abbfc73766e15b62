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
  Source location;  ///< Its module is the innermost one that contains all of the line's calls.
  /// How many more lines with the same fault were merged into this finding.
  std::size_t other_lines = 0;

  const MissingGradient& first() const { return *parameters.front(); }
};

/// Groups the missing parameters into findings, with lost nodes and cuts before other faults. The
/// findings point into `missing`.
std::vector<Finding> findings_of(std::span<const MissingGradient> missing,
                                 const ReportOptions& options);

/// Whether `missing.op` is the op that stops the gradient, and not merely the first op that used
/// the parameter.
bool ends_at_cut(const MissingGradient& missing);
bool is_under_no_grad(const MissingGradient& missing);
/// Whether the parameter got a gradient, and fails to learn for another reason.
bool has_gradient(const MissingGradient& missing);

/// The text of a finding. Control characters are not escaped yet: see printable().
struct Wording {
  std::string fault;  ///< Without a full stop, since the list of parameters follows.
  std::string advice;
};

Wording wording_of(const Finding& finding);

/// Lists parameters for a message: "w (home)", or "12 in blocks.0, 12 in blocks.1 (home) of
/// Gpt@main.cpp:40". The pieces are to be joined with spaces, or with line breaks.
std::vector<std::string> list_parameters(std::span<const MissingGradient* const> parameters,
                                         const ReportOptions& options);

/// "1 node" or "3 nodes".
std::string count_of(std::size_t count, std::string_view noun);

/// The first line of a report.
std::string totals_of(const BackwardReport& report);

}  // namespace weft::detail
