// An input is a whole file, or a header and the bytes after it. With a third part, the two are
// made into a pack's pages, with sound checksums, so that its metadata is reached.

#include "io/safetensors.h"

#include "base/tensor.h"
#include "io/pack_format.h"
#include "tests/fuzz/checkpoint.h"

namespace spillway::fuzz {
namespace {

void read_as_pack(std::string_view header, std::string_view data) {
  std::string content =
      frame_safetensors_header(std::string(header), round_up(std::ssize(header) + 8, kPageBytes));
  content += data;
  content.resize(round_up(std::ssize(content), kPageBytes));
  content += checksum_pages(std::as_bytes(std::span(content)), 0);
  const File memory = memory_file(content);
  WeightFile file({&memory.path(), 1});
  StoredTensors tensors = read_pack(file);
  for (auto& [name, tensor] : tensors) {
    if (tensor.slab_bytes == 0) continue;
    const int64_t rows = tensor.shape.at(tensor.strides.empty() ? 0 : 1);
    check(ceil_div(rows, kSlabRows) * tensor.slab_bytes == tensor.extent.bytes,
          "an extent is as long as its slabs");
    tensor.dtype.reset();
  }
  check_tensors(tensors, file, file.size());
}

}  // namespace

void run_target(const Input& input) {
  if (input.size() > 2) return read_as_pack(input[0], input[1]);
  std::string content;
  if (input.size() > 1) {
    const uint64_t header_bytes = input[0].size();
    content.assign(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes);
  }
  const File file = memory_file(content.append(input[0]).append(input[1]));
  check_tensors(read_safetensors(file), file, file.size());
}

}  // namespace spillway::fuzz
