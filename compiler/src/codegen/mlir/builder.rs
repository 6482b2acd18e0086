//! Appends ops to a current block: constants, functions and structured control flow.
//!
//! Nothing is checked here; [`Session::build`](super::Session::build) verifies the finished module.

use std::cell::{Cell, RefCell};

use irc_ir::SourceLoc;
use itertools::{Itertools, izip};
use melior::Context;
use melior::dialect::llvm;
use melior::ir::attribute::{
    DenseElementsAttribute, DenseI32ArrayAttribute, FlatSymbolRefAttribute, FloatAttribute,
    IntegerAttribute, StringAttribute, TypeAttribute,
};
use melior::ir::operation::OperationBuilder;
use melior::ir::r#type::FunctionType;
use melior::ir::{
    Attribute, Block, BlockLike, BlockRef, Identifier, Location, Region, RegionLike, Type,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Elem, Ty, Val};
use crate::codegen::line_info;

/// The named attributes of an op.
pub(crate) type Attrs<'a, 'b> = &'a [(&'a str, Attribute<'b>)];

pub(crate) struct Builder<'b> {
    context: &'b Context,
    block: Cell<BlockRef<'b, 'b>>,
    /// Where in the user's source the ops that are made now come from.
    location: Cell<Location<'b>>,
    /// The first block of the function being built, where each of its constants is made once.
    entry: Cell<BlockRef<'b, 'b>>,
    constants: RefCell<FxHashMap<(Ty, u64), Val<'b>>>,
    /// The block that holds that function, where the functions that it calls are declared.
    symbols: Cell<BlockRef<'b, 'b>>,
    declared: RefCell<FxHashSet<String>>,
}

impl<'b> Builder<'b> {
    pub(super) fn new(context: &'b Context, block: BlockRef<'b, 'b>) -> Self {
        let here = || Cell::new(block);

        Self {
            context,
            block: here(),
            entry: here(),
            symbols: here(),
            location: Cell::new(Location::unknown(context)),
            constants: RefCell::default(),
            declared: RefCell::default(),
        }
    }

    /// Attributes the ops that `emit` makes to `loc`, if that is known.
    pub fn at<T>(&self, loc: &SourceLoc, emit: impl FnOnce() -> T) -> T {
        if !loc.is_known() {
            return emit();
        }
        let file = line_info::file_name(loc);
        let here = Location::new(self.context, &file, loc.line as usize, loc.column as usize);
        let outer = self.location.replace(here);
        let result = emit();
        self.location.set(outer);
        result
    }

    pub fn context(&self) -> &'b Context {
        self.context
    }

    pub fn mlir_type(&self, ty: impl Into<Ty>) -> Type<'b> {
        ty.into().to_mlir(self.context)
    }

    /// An attribute that melior has no constructor for, in MLIR's syntax.
    pub fn attr(&self, text: &str) -> Attribute<'b> {
        Attribute::parse(self.context, text).expect("attributes are spelt by the compiler")
    }

    pub fn int_attr(&self, elem: Elem, value: i64) -> Attribute<'b> {
        IntegerAttribute::new(self.mlir_type(elem), value).into()
    }

    pub fn i32s_attr(&self, values: &[i32]) -> Attribute<'b> {
        DenseI32ArrayAttribute::new(self.context, values).into()
    }

    pub fn string_attr(&self, text: &str) -> Attribute<'b> {
        StringAttribute::new(self.context, text).into()
    }

    pub fn symbol_attr(&self, name: &str) -> Attribute<'b> {
        FlatSymbolRefAttribute::new(self.context, name).into()
    }

    /// The `function_type` attribute of a function.
    pub fn signature_attr(&self, params: &[Ty], results: &[Ty]) -> Attribute<'b> {
        let types = |tys: &[Ty]| tys.iter().map(|&ty| self.mlir_type(ty)).collect_vec();
        TypeAttribute::new(FunctionType::new(self.context, &types(params), &types(results)).into())
            .into()
    }

    /// Appends any op.
    pub fn op(
        &'b self,
        name: &str,
        operands: &[Val<'b>],
        results: &[Ty],
        attrs: Attrs<'_, 'b>,
        regions: Vec<Region<'b>>,
    ) -> Vec<Val<'b>> {
        self.insert(None, name, operands, results, attrs, regions)
    }

    /// Appends an op with one result and no region.
    pub fn value(
        &'b self,
        name: &str,
        operands: &[Val<'b>],
        result: impl Into<Ty>,
        attrs: Attrs<'_, 'b>,
    ) -> Val<'b> {
        self.op(name, operands, &[result.into()], attrs, vec![])[0]
    }

    /// Appends an op with no result and no region.
    pub fn effect(&'b self, name: &str, operands: &[Val<'b>], attrs: Attrs<'_, 'b>) {
        self.op(name, operands, &[], attrs, vec![]);
    }

    /// Puts an op at a position in a block, or else at the end of the current one.
    fn insert(
        &'b self,
        at: Option<(BlockRef<'b, 'b>, usize)>,
        name: &str,
        operands: &[Val<'b>],
        results: &[Ty],
        attrs: Attrs<'_, 'b>,
        regions: Vec<Region<'b>>,
    ) -> Vec<Val<'b>> {
        let attrs = attrs
            .iter()
            .map(|&(name, value)| (Identifier::new(self.context, name), value))
            .collect_vec();
        let op = OperationBuilder::new(name, self.location.get())
            .add_operands(&operands.iter().map(|operand| operand.raw).collect_vec())
            .add_results(&results.iter().map(|&ty| self.mlir_type(ty)).collect_vec())
            .add_attributes(&attrs)
            .add_regions_vec(regions)
            .build()
            .expect("an op whose result types are given can be built");
        let op = match at {
            Some((block, position)) => block.insert_operation(position, op),
            None => self.block.get().append_operation(op),
        };
        let result = |(index, &ty)| Val {
            raw: op.result(index).expect("it has this result").into(),
            ty,
            b: self,
        };
        results.iter().enumerate().map(result).collect()
    }

    /// A region of one block, which is the current one while `fill` runs on its arguments.
    pub fn region(&'b self, params: &[Ty], fill: impl FnOnce(&[Val<'b>])) -> Region<'b> {
        let types = params
            .iter()
            .map(|&ty| (self.mlir_type(ty), self.location.get()))
            .collect_vec();
        let region = Region::new();
        let block = region.append_block(Block::new(&types));
        let arg = |(index, &ty)| Val {
            raw: block.argument(index).expect("it has this argument").into(),
            ty,
            b: self,
        };
        let outer = self.block.replace(block);
        fill(&params.iter().enumerate().map(arg).collect_vec());
        self.block.set(outer);
        region
    }

    /// The region of a function that will be appended to the current block. `fill` adds its
    /// terminator.
    pub fn function_body(&'b self, params: &[Ty], fill: impl FnOnce(&[Val<'b>])) -> Region<'b> {
        self.symbols.set(self.block.get());
        self.region(params, |args| {
            self.entry.set(self.block.get());
            self.constants.borrow_mut().clear();
            fill(args);
        })
    }

    /// Appends a `func.func` with no result.
    pub fn function(&'b self, name: &str, params: &[Ty], fill: impl FnOnce(&[Val<'b>])) {
        let body = self.function_body(params, |args| {
            fill(args);
            self.effect("func.return", &[], &[]);
        });
        let attrs = [
            ("sym_name", self.string_attr(name)),
            ("function_type", self.signature_attr(params, &[])),
        ];
        self.op("func.func", &[], &[], &attrs, vec![body]);
    }

    /// Puts the op that defines or declares the symbol `name` beside the current function, unless
    /// it is there.
    pub fn declare(&'b self, op: &str, name: &str, attrs: Attrs<'_, 'b>) {
        if self.declared.borrow_mut().insert(name.to_owned()) {
            let attrs = [attrs, &[("sym_name", self.string_attr(name))]].concat();
            self.insert(
                Some((self.symbols.get(), 0)),
                op,
                &[],
                &[],
                &attrs,
                vec![Region::new()],
            );
        }
    }

    /// Calls an external function.
    pub fn call(&'b self, name: &str, args: &[Val<'b>], result: Ty) -> Val<'b> {
        let signature = self.signature_attr(&types_of(args), &[result]);
        self.declare(
            "func.func",
            name,
            &[
                ("function_type", signature),
                ("sym_visibility", self.string_attr("private")),
            ],
        );
        self.value(
            "func.call",
            args,
            result,
            &[("callee", self.symbol_attr(name))],
        )
    }

    /// Tells LLVM of a condition that always holds here.
    pub fn assume(&'b self, condition: Val<'b>) {
        let attrs = [("op_bundle_sizes", self.i32s_attr(&[]))];
        self.effect("llvm.intr.assume", &[condition], &attrs);
    }

    /// An integer in every lane, wrapped to fit.
    pub fn int(&'b self, ty: impl Into<Ty>, value: i64) -> Val<'b> {
        let ty = ty.into();
        self.constant(ty, value as u64, || {
            self.int_attr(ty.elem, wrap(value, ty.elem))
        })
    }

    /// A float in every lane.
    pub fn float(&'b self, ty: impl Into<Ty>, value: f64) -> Val<'b> {
        let ty = ty.into();
        self.constant(ty, value.to_bits(), || {
            FloatAttribute::new(self.context, self.mlir_type(ty.elem), value).into()
        })
    }

    pub fn i64(&'b self, value: i64) -> Val<'b> {
        self.int(Elem::I64, value)
    }

    pub fn zero(&'b self, ty: impl Into<Ty>) -> Val<'b> {
        let ty = ty.into();
        if ty.elem.is_float() {
            self.float(ty, 0.0)
        } else {
            self.int(ty, 0)
        }
    }

    /// The number that [`float`](Self::float) made this value of, if it did.
    pub fn known_float(&self, value: Val<'b>) -> Option<f64> {
        let constants = self.constants.borrow();
        let (&(ty, bits), _) = constants.iter().find(|(_, known)| known.raw == value.raw)?;
        ty.elem.is_float().then(|| f64::from_bits(bits))
    }

    fn constant(&'b self, ty: Ty, bits: u64, lane: impl FnOnce() -> Attribute<'b>) -> Val<'b> {
        *self
            .constants
            .borrow_mut()
            .entry((ty, bits))
            .or_insert_with(|| {
                let value = if ty.lanes == 1 {
                    lane()
                } else {
                    DenseElementsAttribute::splat(self.mlir_type(ty), lane()).into()
                };
                self.insert(
                    Some((self.entry.get(), 0)),
                    "arith.constant",
                    &[],
                    &[ty],
                    &[("value", value)],
                    vec![],
                )[0]
            })
    }

    /// A vector of two or more integers.
    pub fn ints(&'b self, elem: Elem, values: impl IntoIterator<Item = i64>) -> Val<'b> {
        let lanes = values
            .into_iter()
            .map(|value| self.int_attr(elem, wrap(value, elem)))
            .collect_vec();
        let ty = elem.times(lanes.len());
        let value = DenseElementsAttribute::new(self.mlir_type(ty), &lanes)
            .expect("a vector type is shaped");
        self.value("arith.constant", &[], ty, &[("value", value.into())])
    }

    /// Room in the function's stack frame, aligned to a cache line.
    pub fn stack(&'b self, bytes: i64) -> Val<'b> {
        self.allocate(self.mlir_type(Elem::Int(8)), bytes)
    }

    /// Likewise, but in the form that LLVM's `sroa` can move to registers.
    pub fn variable(&'b self, bytes: i64) -> Val<'b> {
        let byte = self.mlir_type(Elem::Int(8));
        self.allocate(llvm::r#type::array(byte, bytes as u32), 1)
    }

    fn allocate(&'b self, ty: Type<'b>, count: i64) -> Val<'b> {
        let entry = self.entry.get();
        let size = [("value", self.int_attr(Elem::I64, count))];
        let size = self.insert(
            Some((entry, 0)),
            "arith.constant",
            &[],
            &[Elem::I64.into()],
            &size,
            vec![],
        );
        let attrs = [
            ("elem_type", TypeAttribute::new(ty).into()),
            ("alignment", self.int_attr(Elem::I64, 64)),
        ];
        self.insert(
            Some((entry, 1)),
            "llvm.alloca",
            &size,
            &[Elem::PTR.into()],
            &attrs,
            vec![],
        )[0]
    }

    /// Loops over `from..to` (signed) by a positive `step`. `body` takes the index and the carried
    /// values, and gives the next ones; the last are returned.
    pub fn for_loop(
        &'b self,
        [from, to, step]: [Val<'b>; 3],
        initial: &[Val<'b>],
        body: impl FnOnce(Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let carried = types_of(initial);
        let params = [&[from.ty], &carried[..]].concat();
        let region = self.region(&params, |args| {
            self.yield_as(&carried, &body(args[0], &args[1..]))
        });
        self.op(
            "scf.for",
            &[&[from, to, step], initial].concat(),
            &carried,
            &[],
            vec![region],
        )
    }

    /// Runs `body` on the carried values for as long as `condition` holds of them.
    pub fn while_loop(
        &'b self,
        initial: &[Val<'b>],
        condition: impl FnOnce(&[Val<'b>]) -> Val<'b>,
        body: impl FnOnce(&[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let carried = types_of(initial);
        let test = self.region(&carried, |args| {
            self.effect("scf.condition", &[&[condition(args)], args].concat(), &[])
        });
        let body = self.region(&carried, |args| self.yield_as(&carried, &body(args)));
        self.op("scf.while", initial, &carried, &[], vec![test, body])
    }

    /// The values of one branch or the other. The first branch decides their types.
    pub fn if_else(
        &'b self,
        condition: Val<'b>,
        then: impl FnOnce() -> Vec<Val<'b>>,
        otherwise: impl FnOnce() -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let mut results = Vec::new();
        let first = self.region(&[], |_| {
            let values = then();
            results = types_of(&values);
            self.yield_as(&results, &values);
        });
        let second = self.region(&[], |_| self.yield_as(&results, &otherwise()));
        self.op("scf.if", &[condition], &results, &[], vec![first, second])
    }

    pub fn if_then(&'b self, condition: Val<'b>, then: impl FnOnce()) {
        self.op(
            "scf.if",
            &[condition],
            &[],
            &[],
            vec![self.branch(then), Region::new()],
        );
    }

    /// Runs one branch or the other.
    pub fn either(&'b self, condition: Val<'b>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        self.op(
            "scf.if",
            &[condition],
            &[],
            &[],
            vec![self.branch(then), self.branch(otherwise)],
        );
    }

    fn branch(&'b self, fill: impl FnOnce()) -> Region<'b> {
        self.region(&[], |_| {
            fill();
            self.yield_as(&[], &[]);
        })
    }

    fn yield_as(&'b self, types: &[Ty], values: &[Val<'b>]) {
        let values = izip!(types, values).map(|(ty, value)| value.splat(ty.lanes));
        self.effect("scf.yield", &values.collect_vec(), &[]);
    }
}

fn types_of(values: &[Val]) -> Vec<Ty> {
    values.iter().map(|value| value.ty).collect()
}

/// The low bits of `value` that `elem` has, sign-extended.
fn wrap(value: i64, elem: Elem) -> i64 {
    let spare = 64 - elem.bits();
    (value << spare) >> spare
}
