"""Translation of Numba's typed IR to LLVM IR. Numba's own emits much that LLVM must parse only to delete it."""

import collections
import operator
from typing import Any

from llvmlite import ir as llvm_ir
from numba.core import analysis, cgutils, ir, lowering

from .calls import resolve_inline_call, resolve_signature


class _FoldingBuilder(llvm_ir.IRBuilder):
    """Reads a field of an aggregate from the instruction that inserted it, if there is one."""

    def extract_value(self, agg: Any, idx: Any, name: str = "") -> Any:
        indices, source = [*idx] if isinstance(idx, tuple | list) else [idx], agg
        while isinstance(source, llvm_ir.InsertValue) and len(source.indices) == len(indices):
            if [*source.indices] == indices:
                return source.value
            source = source.aggregate
        return super().extract_value(agg, idx, name)


class CompactLower(lowering.Lower):
    """Numba's lowering, with fewer stack slots and without debug information."""

    def _has_references(self, numba_type: Any) -> bool:
        return self.context.enable_nrt and self.context.data_model_manager[numba_type].contains_nrt_meminfo()

    def _find_singly_assigned_variable(self) -> None:
        """Keep a variable out of the stack if its one assignment precedes all uses; Numba's must share its block."""
        super()._find_singly_assigned_variable()
        blocks = self.func_ir.blocks
        assigning_blocks, using_blocks = collections.defaultdict(list), collections.defaultdict(list)
        for label, names in analysis.compute_use_defs(blocks).usemap.items():
            for name in names:
                using_blocks[name].append(label)
            for assignment in blocks[label].find_insts(ir.Assign):
                assigning_blocks[assignment.target.name].append(label)
        dominators = analysis.compute_cfg_from_blocks(blocks).dominators()
        for name, (first, *others) in assigning_blocks.items():
            # Blocks are lowered in the order of their labels. A reference needs its slot, which each `del` clears.
            is_dominant = all(first < label and first in dominators.get(label, ()) for label in using_blocks[name])
            if is_dominant and not others and not self._has_references(self.typeof(name)):
                self._singly_assigned_vars.add(name)

    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        self.builder.__class__ = _FoldingBuilder

    def delvar(self, name: str) -> None:
        if self._has_references(self.typeof(name)):
            super().delvar(name)

    def incref(self, numba_type: Any, value: Any) -> None:
        if self._has_references(numba_type):
            super().incref(numba_type, value)

    def decref(self, numba_type: Any, value: Any) -> None:
        if self._has_references(numba_type):
            super().decref(numba_type, value)

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def lower_block(self, block: Any) -> None:
        self.pre_block(block)
        for instruction in block.body:
            self.loc = instruction.loc
            try:
                self.lower_inst(instruction)
            except Exception as error:
                error.add_note(f"While lowering {instruction} at {instruction.loc}")
                raise
        self.post_block(block)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        """Skip Numba's three searches for a specialization on a constant operand, which only a power has."""
        if op in (operator.pow, operator.ipow):
            return super().lower_binop(resty, expr, op)
        callee, signature = self.context.typing_context.resolve_value_type(op), self.fndesc.calltypes[expr]
        operands = tuple(map(self._cast_var, (expr.lhs, expr.rhs), signature.args, strict=True))
        result = self.context.get_function(callee, resolve_signature(callee, signature.args))(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def _lower_call_normal(self, fnty: Any, expr: Any, signature: Any) -> Any:
        call = None if expr.kws else resolve_inline_call(fnty, signature.args)
        if call is None:
            return super()._lower_call_normal(fnty, expr, signature)
        return call.emit_ir(
            self.context, self.builder, self.fold_call_args(fnty, signature, expr.args, expr.vararg, ())
        )
