#pragma once

// Compression of the sites' updates. A site compresses the change in each parameter. Buffers are
// sent uncompressed.
//
// The library's compressors are thread-safe, wait for nothing, and throw an Error for a bad setting
// or part.

#include <cstddef>
#include <string>
#include <vector>
#include <weft/tensor.hpp>

namespace weft {

/// Encodes the change in a parameter as a few smaller tensors, its parts. Sites receive no code,
/// only a compressor's name() and setting(). So a custom compressor must also be in the
/// SiteConfig::compressors of every site. Calls may come from several threads at once.
class Compressor {
 public:
  Compressor() = default;
  Compressor(const Compressor&) = delete;
  Compressor& operator=(const Compressor&) = delete;
  virtual ~Compressor() = default;

  virtual std::string name() const = 0;
  virtual double setting() const { return 0; }
  /// How many tensors compress() gives.
  virtual std::size_t parts() const = 0;
  /// Whether to use error feedback: a site keeps the compression error, and adds it to its next
  /// change.
  virtual bool feeds_back() const { return false; }

  /// `change` is finite and floating, at home, with one axis.
  virtual std::vector<Tensor> compress(const Tensor& change) const = 0;
  /// Decompresses the parts into `count` floating-point numbers. The parts come from a site, so
  /// throw an Error if they are malformed.
  virtual Tensor expand(const std::vector<Tensor>& parts, std::int64_t count) const = 0;
};

/// Half-precision numbers, scaled by the tensor's largest magnitude.
class Float16Compressor : public Compressor {
 public:
  std::string name() const override { return "float16"; }
  std::size_t parts() const override { return 2; }
  std::vector<Tensor> compress(const Tensor& change) const override;
  Tensor expand(const std::vector<Tensor>& parts, std::int64_t count) const override;
};

/// A byte for each element: the nearest of 255 levels, which span each run of 256 elements.
class Int8Compressor : public Compressor {
 public:
  std::string name() const override { return "int8"; }
  std::size_t parts() const override { return 2; }
  std::vector<Tensor> compress(const Tensor& change) const override;
  Tensor expand(const std::vector<Tensor>& parts, std::int64_t count) const override;
};

/// The largest elements of each tensor, at 8 bytes each, with error feedback.
class TopKCompressor : public Compressor {
 public:
  /// Throws unless `fraction` is above 0 and at most 1. The count is rounded up.
  explicit TopKCompressor(double fraction);
  std::string name() const override { return "top_k"; }
  double setting() const override { return fraction_; }
  std::size_t parts() const override { return 2; }
  bool feeds_back() const override { return true; }
  std::vector<Tensor> compress(const Tensor& change) const override;
  Tensor expand(const std::vector<Tensor>& parts, std::int64_t count) const override;

 private:
  std::int64_t kept_of(std::int64_t count) const;

  double fraction_;
};

}  // namespace weft
